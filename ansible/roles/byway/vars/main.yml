---
byway_prefix: /opt/byway
byway_home: /var/lib/byway
byway_account_home: /var/lib/byway-home
byway_unit: /etc/systemd/system/byway.service
byway_program: "{{ byway_prefix }}/current/bin/byway"
byway_programs: [byway, delegate, gather]

# Ansible's tests, lookups and modules would each start a relative path somewhere else.
byway_base: "{{ inventory_dir | default(playbook_dir, true) }}"
byway_authority_path: "{{ [byway_base, byway_authority_file | expanduser] | path_join }}"
byway_policy_path: "{{ [byway_base, byway_policy_file | expanduser] | path_join }}"

# The lookup decrypts a vault in memory.
byway_authority: "{{ lookup('ansible.builtin.file', byway_authority_path) }}"

# In check mode a new host has no user, program or unit for later tasks to look at.
byway_imagined: "{{ ansible_check_mode and not byway_node.installed }}"
