# `make docs` builds the site into build/site. It opens from the disk, and fetches nothing from the network.
site_name: covey
site_description: Train reinforcement-learning agents and tune their hyperparameters
site_dir: build/site
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: |
  theme/*.py
  pictures/*.py
  __pycache__/

hooks: [docs/theme/outside_links.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [theme/extra.css]
extra:
  generator: false
  polyfills: [theme/iframe-worker.js]  # without this copy, the offline plugin links to one on a CDN

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]"/]+'  # so that `tune.run(stop=...)` is found by each of its names
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # covey is read and never imported, so the site needs none of its dependencies
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_bases: false
            show_labels: false
            extensions: [docs/theme/inherited_settings.py]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Training with covey.fit: fit.md
      - Your own networks, losses and algorithms: own-mathematics.md
      - Is it better than what I have?: auto.md
      - From a CSV file to a policy: from-a-log.md
      - Why it does not learn: diagnosis.md
      - Envs: envs.md
      - Commands and experiment files: commands.md
  - Training:
      - Algorithms: algorithms.md
      - PPO: ppo.md
      - DQN, SAC, TD3 and DDPG: off-policy.md
      - Networks: networks.md
      - Several agents: multi-agent.md
      - Heuristics and logs: offline.md
      - Data sets: data-sets.md
      - Recording a log: recording.md
      - Estimates from a log: estimates.md
      - Faster envs: fast-envs.md
      - Slow simulators: slow-simulators.md
      - Simulators in other programs: http.md
      - Simulators that own the loop: own-loop.md
  - Harder problems:
      - Memory: memory.md
      - Sets of things: sets.md
      - Limits during training: constraints.md
      - Goals: goals.md
      - Sparse rewards: novelty.md
  - Tuning and running:
      - Tuning: tuning.md
      - Schedulers and searchers: search.md
      - Seeds and confirmation: confirming.md
      - Saving and resuming: resuming.md
      - Clusters: cluster.md
      - Remote storage: storage.md
      - Trackers and loggers: trackers.md
  - Coming from another library:
      - From Stable-Baselines3: from-sb3.md
      - Bringing a trained policy: importing.md
      - Running Ray projects: projects.md
      - Ray projects that reach into training: ray-hooks.md
      - Ray's differences and options: from-ray.md
  - Reference:
      - fit, runs and policies: reference.md
      - Algorithms and their settings: reference-algorithms.md
      - Layers and arrays: reference-nn.md
      - Public API: api.md
      - Performance: performance.md
      - Limits: limits.md
      - Platforms: platforms.md
      - Stored formats: formats.md
      - Architecture: architecture.md
