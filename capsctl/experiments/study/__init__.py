"""`capsctl study`: from a data set to a fair comparison of models, and its report.

`command.py` is the place to start reading. It checks the data (`data.py`), picks the contenders
(`contenders.py`), fits a plan to the time (`speeds.py`, `plan.py`) and carries it out
(`workflow.py`), all in one folder (`record.py`). The other files turn that folder into the report.
"""
