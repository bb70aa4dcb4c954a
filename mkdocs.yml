# `mkdocs build` writes the manual to site/, and `mkdocs serve` shows it. Both need the extra `docs`.
site_name: unitrain
strict: true
# So that the pages also open from a disk, with no server.
use_directory_urls: false
hooks: [scripts/manual_pages.py, scripts/manual_settings.py]
watch: [README.md, README.zh.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Otherwise each page loads fonts from Google, which many readers cannot reach.
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that git hosts make, also of Chinese headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/manual_api.py]
            # The second leaves out what only the interpreters use of a tensor.
            filters: ["!^_", "!^(HANDLES|handle|is_written|set_at|slot)$"]
            heading_level: 2
            line_length: 88
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Home:
      - Overview: README.md
      - docs/installation.md
  - Tutorials:
      - docs/tutorials/photos.md
      - docs/tutorials/ascend.md
      - docs/tutorials/lora.md
  - Guide:
      - Training:
          - docs/configuration.md
          - docs/training.md
          - docs/monitoring.md
          - docs/sweeps.md
      - Images:
          - docs/data.md
          - docs/models.md
          - docs/tables.md
          - docs/detection.md
          - docs/segmentation.md
      - Text:
          - docs/text.md
          - docs/text-data.md
          - docs/text-models.md
          - docs/generation.md
          - docs/large-models.md
      - Your own code:
          - docs/library.md
          - docs/pytorch.md
          - docs/interop.md
          - docs/migrating.md
      - Deployment:
          - docs/export.md
          - docs/prediction.md
      - Hardware and cloud:
          - docs/devices.md
          - docs/doctor.md
          - docs/compare.md
          - docs/benchmark-command.md
          - docs/op-support.md
          - docs/modelarts.md
          - docs/storage.md
  - Reference:
      - docs/reference/README.md
      - docs/reference/commands.md
      - docs/reference/settings.md
      - API:
          - docs/reference/unitrain.md
          - docs/reference/ops.md
          - docs/reference/nn.md
          - docs/reference/optim.md
          - docs/reference/data.md
          - docs/reference/models.md
          - docs/reference/tasks.md
          - docs/reference/train.md
          - docs/reference/inference.md
          - docs/reference/export.md
          - docs/reference/monitor.md
          - docs/reference/parity.md
          - docs/reference/interop.md
          - docs/reference/backend.md
  - Project:
      - docs/benchmarks.md
      - docs/accuracy.md
      - docs/architecture.md
      - docs/testing.md
  - 中文:
      - 简介: README.zh.md
      - docs/tutorials/photos.zh.md
      - docs/tutorials/ascend.zh.md
      - docs/tutorials/lora.zh.md
