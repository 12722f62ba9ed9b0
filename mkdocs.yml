site_name: capsctl
site_description: Train, evaluate and look inside capsule networks
site_dir: build/site
use_directory_urls: false  # so that the pages also open as files, and their <img> paths hold
hooks: [scripts/site_hooks.py]
plugins: [search]
extra_css: [site.css]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from elsewhere, so Pygments colours the code

markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Start:
      - start/install.md
      - start/primer.md
      - start/glossary.md
  - Guides:
      - guides/own-images.md
      - guides/measurements.md
      - guides/masks.md
      - guides/bands.md
      - guides/signals.md
      - guides/few-images.md
      - guides/no-labels.md
      - guides/poses.md
      - guides/shapes.md
      - guides/study.md
      - guides/looking-inside.md
      - guides/gpus.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/python.md
      - reference/outputs.md
      - reference/models.md
      - reference/autoencoders.md
      - reference/poses.md
      - reference/masks.md
      - reference/bands.md
      - reference/signals.md
      - reference/own-data.md
      - reference/formats.md
      - reference/datasets.md
      - reference/study.md
      - reference/statistics.md
      - reference/guarantees.md
  - Evidence:
      - evidence/results.md
      - evidence/when-capsules-help.md
      - evidence/speed.md
      - evidence/departures.md
  - Contribute:
      - contribute/plugins.md
      - contribute/architecture.md
      - contribute/adding.md
