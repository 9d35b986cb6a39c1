site_name: Praval
site_description: An async-first Python runtime that calls any language model through one contract.
strict: true
use_directory_urls: false  # The site can then be read from disk too.
exclude_docs: _build/
not_in_nav: source/

theme:
  name: material
  font: false  # Nothing is loaded from another host.
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [docs/_build/linked_files.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/_build/members.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # A pydantic model has arguments, and no `__init__` in the source.
            filters:
              - "!^_"
              - "!^(model_config|model_validate|pytestmark)$"
              # Only Praval's own layers use these.
              - "!^(driver|next_batch|has_more|store_location|items_for|as_row|overridden|origins)$"
              - "!^(approvals|assembly|run_rules|runs|turn_maker)$"
              - "!^(tariff|bill|approval_deadline|permits|missing_extra|names_credentials|sent_from|on_progress)$"
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_heading: true
            show_root_full_path: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            line_length: 80

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - migrating.md
  - Ask a model:
      - calling.md
      - streaming.md
      - structured-output.md
      - media.md
      - uploads.md
      - audio.md
      - embeddings.md
      - reasoning.md
      - prompt-caching.md
      - counting.md
      - histories.md
  - Choose a model:
      - providers.md
      - local-models.md
      - clouds.md
      - bedrock.md
      - capabilities.md
      - profiles.md
  - Use tools:
      - tools.md
      - hosted-tools.md
      - citations.md
      - mcp.md
      - hooks.md
      - steering.md
      - nested-runs.md
  - Build agents:
      - agents.md
      - conversations.md
      - compaction.md
      - reef.md
  - Pause and resume:
      - approvals.md
      - durable-runs.md
      - workers.md
      - managing-runs.md
      - temporal.md
      - store.md
  - Work in bulk:
      - many-requests.md
      - bulk.md
      - map.md
      - cache.md
  - Serve users:
      - ui.md
      - use-chat.md
      - ag-ui.md
      - support-desk.md
      - tenants.md
      - options.md
  - Run in production:
      - failures.md
      - load.md
      - fallback.md
      - costs.md
      - budgets.md
      - tracing.md
  - Test and extend:
      - testing.md
      - types.md
      - wrappers.md
      - adapters.md
  - Command line: cli.md
  - Look up:
      - models.md
      - schemas.md
      - store-format.md
      - benchmarks.md
  - API reference:
      - api.md
      - reference/runtime.md
      - reference/requests.md
      - reference/responses.md
      - reference/events.md
      - reference/settings.md
      - reference/tools.md
      - reference/agent.md
      - reference/durable.md
      - reference/bulk.md
      - reference/reef.md
      - reference/ui.md
      - reference/adapters.md
      - reference/errors.md
  - Work on Praval:
      - architecture.md
      - contributing.md
