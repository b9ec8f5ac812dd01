site_name: dcgcn-pyg
strict: true
use_directory_urls: false  # so that the site also opens from a folder
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

plugins:
  - search:
      pipeline: []  # The usual one drops words such as "where", which are flags here.
      separator: '[\s\-,:;!?=()\[\]{}"`/|]+|\.(?!\d)|&\w+;'
  - offline
extra:
  polyfills: [scripts/site/iframe-worker.js]
extra_css: [scripts/site/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /experiments/

nav:
  - Start: README.md
  - Guides:
      - docs/photos.md
      - docs/scene-graphs.md
      - docs/asking.md
      - docs/study.md
      - docs/own-model.md
      - docs/layer.md
      - docs/gpu.md
      - docs/reproducing.md
  - Reference:
      - Commands: docs/reference/commands.md
      - Settings: docs/reference/settings.md
      - The Python API: docs/reference/python.md
      - Metrics and other names: docs/reference/names.md
      - docs/formats.md
      - Size limits: docs/reference/limits.md
      - docs/models.md
  - docs/results.md
  - CHANGELOG.md
  - CONTRIBUTING.md
