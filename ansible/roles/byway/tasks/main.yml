---
- name: Check the variables
  ansible.builtin.import_tasks: variables.yml

- name: Look at the host
  byway_node:
    python: "{{ byway_python }}"
    prefix: "{{ byway_prefix }}"
    home: "{{ byway_home }}"
    unit: "{{ byway_unit }}"
  register: byway_node
  # An earlier run was cut short between a change and its restart.
  changed_when: byway_node.outdated
  notify: Restart Byway

- name: Install the release
  ansible.builtin.import_tasks: release.yml

- name: Set up the service
  ansible.builtin.import_tasks: service.yml

# Without pipelining, Ansible writes a task's arguments to a file, on the controller as on a host.
- name: Handle keys and secrets
  vars:
    ansible_pipelining: true
    ansible_ssh_pipelining: true
  block:
    - name: Join the cluster
      ansible.builtin.import_tasks: membership.yml

    - name: Restart the daemon if anything has changed
      ansible.builtin.meta: flush_handlers

    - name: Start the service, now and at every boot
      ansible.builtin.systemd_service:
        name: byway
        state: started
        enabled: true
      when: not byway_imagined

    - name: Hand over the secrets
      ansible.builtin.import_tasks: secrets.yml

- name: Check the cluster
  ansible.builtin.import_tasks: verify.yml
