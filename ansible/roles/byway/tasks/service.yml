---
- name: Make the group that may use the node
  ansible.builtin.group:
    name: byway
    system: true

- name: Look for the service's user
  ansible.builtin.getent:
    database: passwd
    key: "{{ byway_user }}"
    fail_key: false
  register: byway_account

- name: Make the service's user
  ansible.builtin.user:
    name: "{{ byway_user }}"
    system: true
    group: byway
    home: "{{ byway_account_home }}"
    shell: /usr/sbin/nologin
  when: not byway_account.ansible_facts.getent_passwd[byway_user]

# Not the user module, which would make an account out of a misspelt name.
- name: Let users delegate
  ansible.builtin.command:
    argv: [gpasswd, --add, "{{ item }}", byway]
  loop: "{{ [byway_users] | flatten | difference(byway_node.users) | sort }}"
  changed_when: true

# systemd hands it, and all that is in it, to whoever the service's user is when it starts.
- name: Make the node's folder
  ansible.builtin.file:
    path: "{{ byway_home }}"
    state: directory
    mode: "0710"

- name: Write the config
  ansible.builtin.template:
    src: config.toml.j2
    dest: "{{ byway_home }}/config.toml"
    owner: "{{ byway_user }}"
    group: byway
    mode: "0600"
    validate: "{{ byway_program }} service check %s"
  notify: Restart Byway

- name: Write the policy
  ansible.builtin.copy:
    src: "{{ byway_policy_path }}"
    dest: "{{ byway_home }}/policy.toml"
    owner: "{{ byway_user }}"
    group: byway
    mode: "0600"
    validate: "{{ byway_program }} service check --policy %s"
  when: byway_policy_file is truthy
  notify: Restart Byway

# A daemon that has fallen back on Landlock keeps to it until it restarts.
- name: Install bubblewrap
  ansible.builtin.package:
    name: bubblewrap
    update_cache: true
  when: byway_bubblewrap | bool and not byway_node.bubblewrap
  notify: Restart Byway

- name: Install the unit
  ansible.builtin.copy:
    content: >-
      {{ lookup('ansible.builtin.file', byway_source ~ '/systemd/system/byway.service', rstrip=false)
         | replace('ExecStart=byway', 'ExecStart=' ~ byway_program)
         | replace('User=byway', 'User=' ~ byway_user) }}
    dest: "{{ byway_unit }}"
    mode: "0644"
  notify: Restart Byway
