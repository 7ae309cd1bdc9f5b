---
# What to install: a checkout on the controller, and a Python 3.11 or later on the host.
byway_source: "{{ (role_path ~ '/../../..') | realpath }}"
byway_python: python3
byway_cache: "{{ lookup('ansible.builtin.env', 'XDG_CACHE_HOME') or '~/.cache' }}/byway-ansible"

# Who tasks run as, and the existing users who may delegate them.
byway_user: byway
byway_users: []

# The authority, plain or encrypted with ansible-vault. It is made if no host is a member yet.
# Here and in byway_policy_file, a relative path starts at the inventory's folder.
byway_authority_file: authority.pem
byway_may_invite: false

# A node's name is fixed when it joins.
byway_name: "{{ inventory_hostname }}"

# config.toml. byway_config takes any other key, such as port, gpus or metrics.
byway_slots: null
byway_labels: {}
byway_peers: []
byway_task_path: []
byway_task_env: {}
byway_config: {}

# A file on the controller, which becomes the node's policy.toml.
byway_policy_file: null

# Whether to install bubblewrap, for `delegate --sandbox`. This needs the host's package mirror.
byway_bubblewrap: false

# Values for `delegate --secret`, by name.
byway_secrets: {}

# How long a node has to see the others.
byway_wait_seconds: 60

# For remove.yml: how long running tasks have to end, and whether the node's folder goes too.
byway_drain_seconds: 600
byway_purge: false
