---
- name: Check the variables
  ansible.builtin.assert:
    that: byway_faults == []
    fail_msg: "{{ byway_faults | join(' ') }}"
    quiet: true
  vars:
    byway_defaults: "{{ lookup('ansible.builtin.file', role_path ~ '/defaults/main.yml') | from_yaml }}"
    byway_faults: >-
      {{ query('ansible.builtin.vars', *byway_defaults)
         | byway_variable_faults(byway_defaults, hostvars[inventory_hostname] | list)
         + byway_name | byway_namesakes(inventory_hostname, groups.byway | default([]), hostvars) }}
