---
- name: Compare the secrets
  ansible.builtin.stat:
    path: "{{ byway_home }}/secrets/{{ item }}"
    checksum_algorithm: sha256
    get_mime: false
    get_attributes: false
  loop: "{{ byway_secrets.keys() | list }}"
  register: byway_held
  no_log: true

- name: Set those that differ
  ansible.builtin.command:
    argv: ["{{ byway_program }}", secret, set, "{{ item.item }}"]
    stdin: "{{ byway_secrets[item.item] | string }}"
  loop: "{{ byway_held.results }}"
  when: item.stat.checksum | default('') != byway_secrets[item.item] | string | hash('sha256')
  changed_when: true
  no_log: true
