"""Images and volumes with masks: pairing their files, reading them, and cutting crops from them."""
