---
- name: Build the wheels for this kind of host
  byway_bundle:
    source: "{{ byway_source }}"
    cache: "{{ byway_cache }}"
    platform: "{{ byway_node.platform }}"
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: byway_bundle

- name: Copy the wheels
  ansible.builtin.copy:
    src: "{{ byway_bundle.archive }}"
    dest: "{{ byway_prefix }}/releases/"
    mode: "0644"
    directory_mode: "0755"
  when: byway_bundle.release not in byway_node.releases

- name: Install them beside earlier releases, and switch over
  byway_release:
    python: "{{ byway_python }}"
    prefix: "{{ byway_prefix }}"
    release: "{{ byway_bundle.release }}"
    programs: "{{ byway_programs }}"
  notify: Restart Byway
