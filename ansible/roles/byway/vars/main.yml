---
byway_prefix: /opt/byway
byway_home: /var/lib/byway
byway_account_home: /var/lib/byway-home
byway_unit: /etc/systemd/system/byway.service
byway_program: "{{ byway_prefix }}/current/bin/byway"
byway_programs: [byway, delegate, gather]

# The lookup decrypts a vault in memory.
byway_authority: "{{ lookup('ansible.builtin.file', byway_authority_file) }}"

# In check mode a new host has no user, program or unit for later tasks to look at.
byway_imagined: "{{ ansible_check_mode and not byway_node.installed }}"
