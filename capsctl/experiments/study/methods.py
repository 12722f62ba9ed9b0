"""A study's Methods: what exactly was done, the papers to cite, and the command that repeats it."""

from importlib.metadata import version

from capsctl.config import Config, flat_config
from capsctl.config.registry import MODELS
from capsctl.config.search import Range
from capsctl.errors import counted
from capsctl.experiments.study.contenders import CAPSULES, PRETRAINED
from capsctl.experiments.study.findings import Findings
from capsctl.experiments.study.papers import papers_for
from capsctl.experiments.study.plan import FRACTIONS
from capsctl.experiments.study.tables import search_table, settings_table
from capsctl.experiments.study.wording import duration, length_with_less_data, listed
from capsctl.figures.document import Block, Text

_OPTIMISERS = {"adam": "AdamW", "muon": "Muon for the hidden convolutions and AdamW for the rest"}
_STANDARDISED = {
    "none": "not standardised",
    "image": "standardised one by one, each by its own mean and deviation",
    "dataset": "standardised by the training set's mean and deviation in each channel",
}
_BALANCED = {
    "sampling": " Each class was drawn equally often.",
    "weights": " The loss gave rarer classes more weight.",
}
_LIBRARIES = {"optuna": "Optuna", "scikit-learn": "scikit-learn", "scipy": "SciPy"}


def methods(found: Findings) -> list[Block]:
    """Write the section. Its paragraphs can go into a paper as they are."""
    paragraphs = [_data, _models, _training, _search, _testing, _conditions, _software]
    blocks: list[Block] = [text for write in paragraphs if (text := write(found))]
    blocks += [search_table(found), settings_table(found), Text("heading", "To repeat it")]
    blocks.append(Text("command", found.record.command))
    if found.record.minutes is not None:
        blocks.append("That fits the plan to the time, so another machine may get another plan.")
    run = found.folder.run(found.chosen, found.best_run).config_file.relative_to(found.folder.path)
    blocks.append("Each run's config repeats that run, as this does from the study's folder:")
    blocks += [
        Text("command", f"capsctl train {run.as_posix()}"),
        Text("heading", "Papers to cite"),
    ]
    papers = papers_for([found.config(name) for name in found.contenders])
    return [*blocks, *(Text("reference", paper) for paper in papers)]


def how_split(found: Findings) -> str:
    """Say where the test and the validation samples came from."""
    data, items = found.data.config.data, found.data.dataset.items
    given = {item.split for item in items}
    cut = f"cut at random with seed {data.split_seed}"
    test = "came with the data" if "test" in given else f"was {cut}"
    if data.folds:
        validation = f"The rest was {cut} into {data.folds} folds, which took turns as validation"
    elif {"val", "test"} <= given:
        validation = "So did the validation set"
    elif "val" in given:
        validation = "The validation set came with the data"
    else:
        validation = f"Of the rest, about {data.val_fraction:.0%} was {cut} for validation"
    if any(item.group for item in items):
        groups = "Every cut kept the samples of a group together, and intervals count groups."
    else:
        groups = "No groups such as patients were given, so samples are taken to be independent."
    usual = f"The test set {test}. {validation}. {groups}"
    return found.view.how_split(found.data.config, found.data.dataset, usual)


def _data(found: Findings) -> str:
    config, counts = found.config(CAPSULES), found.record.data["counts"]
    classes = len(found.data.dataset.spec.classes)
    answers = found.view.answers_are if classes > 1 else found.view.answers_are.removesuffix("s")
    copies = ""
    if config.data.duplicates == "drop":
        copies = " Of each set of identical or nearly identical samples, one was kept."
    return (
        f"We used {config.data.title}, with {classes:,} {answers}: {counts['train']:,} samples for "
        f"training, {counts['val']:,} for validation and {counts['test']:,} for testing. "
        f"{how_split(found)}{copies} Inputs ({found.input}) were "
        f"{_STANDARDISED[config.data.standardize]}."
    )


def _models(found: Findings) -> str:
    config = found.config(CAPSULES)
    values = flat_config(config)
    each = [
        f"{c.description} ({name}; {found.results[name][0]['parameters']:,} parameters)"
        for name, c in found.contenders.items()
    ]
    text = f"We compared {len(each)} models: {'; '.join(each[:-1])}; and {each[-1]}. "
    text += f"The capsule network was capsctl's '{config.model.name}' model"
    if architecture := config.model.in_words:
        text += f", {architecture}"
    if widths := values.get("model.widths"):
        text += f". Its convolutions had {listed(widths)} channels"
    elif width := values.get("model.width"):
        text += f". Its first level had {width} channels"
    if "model.primary_types" in values and "model.class_dim" in values:
        text += (
            f". It had {values['model.primary_types']} types of primary capsules with "
            f"{values['model.primary_dim']} dimensions, and output capsules with "
            f"{values['model.class_dim']}"
        )
    text += f". Its routing was '{values['model.routing']}'"
    if iterations := values.get("model.routing_iterations"):
        text += f", with {counted(iterations, 'iteration')}"
    text += (
        f". The CNN had the same settings, with model.head=softmax: {config.model.twin_in_words}."
    )
    if PRETRAINED + CAPSULES in found.contenders:
        text += f" {_backbone(found.config(PRETRAINED + CAPSULES))}"
    if any(MODELS[found.config(name).model.name].plugin for name in found.contenders):
        text += " Models that are plug-ins are not part of capsctl, and need their own description."
    return text


def _backbone(config: Config) -> str:
    values, tuning = flat_config(config), config.train.fine_tune_steps
    weights = "published" if values["model.pretrained"] else "random"
    side = values["model.backbone_side"]
    start = f"The backbone had {weights} weights and inputs of at least {side} pixels a side"
    if not config.model.is_staged:
        return f"{start}, and was trained with its head."
    later = f" until up to {tuning:,} last steps of fine-tuning" if tuning else ""
    return (
        f"{start}, scaled as in its pretraining. It stayed frozen{later}, and the heads learned "
        "from its last two stages without augmentation. Their last checkpoints were kept."
    )


def _training(found: Findings) -> str:
    config = found.config(CAPSULES)
    train, samples = config.train, found.data.dataset.splits["train"]
    epochs = found.plan.steps * train.batch_size / (len(samples) * samples.repeats)
    augment = {key: amount for key, amount in config.data.augment if amount}
    amounts = listed(f"{key} {amount}" for key, amount in augment.items()) if augment else "none"
    decoder = (
        " A decoder's reconstruction error was added for capsules." if config.has_decoder else ""
    )
    return (
        f"Every model trained for {found.plan.steps:,} steps with batches of {train.batch_size} "
        f"(about {epochs:.2g} epochs), by {_OPTIMISERS.get(train.optimizer, train.optimizer)}, "
        f"with a {train.schedule} schedule of the learning rate. "
        f"{found.task.loss_in_words}{decoder}{_BALANCED.get(config.data.balance, '')} The largest "
        f"random augmentations, in the units of capsctl's data.augment keys, were: {amounts}. "
        "Linear models were trained by AdamW without augmentation. Validation came every "
        f"{train.validate_every:,} steps and at the end, and its best checkpoint was kept."
    )


def _search(found: Findings) -> str:
    plan, space = found.plan, found.contenders[CAPSULES].space
    searched = [
        f"{key} from {values.low:.3g} to {values.high:.3g}"
        if isinstance(values, Range)
        else f"{key} among {listed(values)}"
        for key, values in space.items()
    ]
    folds = f", as a mean over {plan.trial_folds} of the folds" if found.data.folds > 1 else ""
    text = (
        f"Each model got {counted(plan.trials, 'trial')} of {plan.trial_steps:,} steps, judged by "
        f"validation {found.metric.title}{folds}. "
    )
    if searched:
        text += f"For capsules and the CNN, the search was of {listed(searched)}; the table below "
        text += "has each model's ranges. The first trial had the default settings"
        if plan.trials > 1 and isinstance(space.get("train.lr"), Range):
            text += ", the second a higher learning rate"
            if plan.trials > 2:
                text += ", the third a lower one"
        if plan.trials > 3:
            text += ", and Optuna drew the rest: at random until the fifth, and then by TPE"
        text += ". "
    seeds = [run["config"]["seed"] for run in found.results[CAPSULES]]
    with_folds = ", each with the next fold held out" if found.data.folds > 1 else ""
    return (
        f"{text}Each model's best settings were then trained with the seeds {seeds[0]} to "
        f"{seeds[-1]}{with_folds}. The model with the best mean validation score was chosen."
    )


def _testing(found: Findings) -> str:
    units = "groups" if any(item.group for item in found.test_items) else "samples"
    return (
        f"Only then was each run scored on the test set, once. We report mean {found.metric.title} "
        "over seeds. Differences are paired by seed and by test sample. The variance of a mean or "
        "a difference is the sum of its variance between seeds and a jackknife's over "
        f"{found.block_count} random blocks of test {units}. Intervals and two-sided tests use "
        "Student's t with Satterthwaite's degrees of freedom, and Bonferroni's correction for "
        f"{len(found.comparisons)} comparisons, at a level of 5%."
    )


def _conditions(found: Findings) -> str:
    plan, sentences = found.plan, []
    if found.disturbances:
        each = [
            f"{curve.name} ({listed(f'{amount:g}' for amount in curve.amounts[1:])}; {curve.unit})"
            for curve in found.disturbances
        ]
        sentences.append(
            f"For capsules and the CNN, {counted(plan.disturbed_seeds, 'run')} each scored the "
            f"same {plan.disturbed_samples:,} test samples under {listed(each)}, without "
            "retraining."
        )
    if found.less_data:
        sentences.append(
            f"Both were also trained with {counted(plan.less_data_seeds, 'seed')} on "
            f"{listed(FRACTIONS)} of the training samples, drawn at random within each stratum, "
            f"with the same settings and validation set, {length_with_less_data(plan)}."
        )
    if found.claims:
        sentences.append(
            f"These {len(found.claims)} comparisons were corrected as a second family."
        )
    return " ".join(sentences)


def _software(found: Findings) -> str:
    results = found.results[CAPSULES][0]
    versions, hardware = results["versions"], results["hardware"]
    libraries = [f"{title} {version(name)}" for name, title in _LIBRARIES.items()]
    if PRETRAINED + CAPSULES in found.contenders:
        libraries.append(f"timm {version('timm')}")
    threads = (
        f" with {counted(hardware['threads'], 'thread')}" if hardware["device"] == "cpu" else ""
    )
    return (
        f"We used capsctl {versions['capsctl']} with Python {versions['python']}, PyTorch "
        f"{versions['torch']}, {listed(libraries)}, on {hardware['name']}{threads}, training in "
        f"{hardware['precision']}. Training and testing took {duration(found.record.seconds)}. "
        "Latency is the median time for one input at a time on that device."
    )
