site_name: cajax
site_description: Cost-aware pure exploration in bandits, in JAX
strict: true
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [docs/signatures.py]
            filters: ["!^_", "!^tree_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - tutorial-research.md
      - tutorial-experiment.md
  - How to:
      - problems.md
      - tables.md
      - shapes.md
      - rules.md
      - stopping.md
      - results.md
      - figures.md
      - sweeps.md
      - learner.md
      - experiments.md
      - pools.md
      - extending.md
      - engines.md
      - upgrading.md
  - Explanations:
      - glossary.md
      - architecture.md
      - proofs.md
      - race.md
      - paper.md
      - measurements.md
      - performance.md
  - Reference:
      - reference/problems.md
      - reference/queries.md
      - reference/models.md
      - reference/rules.md
      - reference/stops.md
      - reference/learner.md
      - reference/simulations.md
      - reference/experiments.md
      - reference/kernels.md
      - reference/plot.md
