---
- name: Check the variables
  ansible.builtin.import_tasks: variables.yml
  vars:
    byway_secrets: {}  # Removal needs no vault.

- name: Look at the service
  ansible.builtin.systemd_service:
    name: byway
  register: byway_service

# A stopped service leaves its tasks running, and has no daemon to wait for them.
- name: Look for tasks that have outlived the daemon
  ansible.builtin.command:
    argv: [grep, -qsx, populated 1, /sys/fs/cgroup/system.slice/byway.service/cgroup.events]
  register: byway_outliving
  changed_when: false
  failed_when: false
  check_mode: false
  when: byway_service.status.ActiveState != 'active' and byway_drain_seconds | int > 0

- name: Leave those tasks alone
  ansible.builtin.fail:
    msg: >-
      The service on {{ inventory_hostname }} is stopped, but its tasks still run. Start it and run
      this again, or add `-e byway_drain_seconds=0` to kill them.
  when: byway_outliving.rc | default(1) == 0

- name: Drain the node
  when: byway_service.status.ActiveState == 'active' and byway_drain_seconds | int > 0
  block:
    - name: Let running tasks end, and take no new ones
      ansible.builtin.command:
        argv: [timeout, "{{ byway_drain_seconds }}", "{{ byway_program }}", drain, --wait]
      changed_when: true
  rescue:
    - name: Say why the node stays
      ansible.builtin.fail:
        msg: >-
          {{ inventory_hostname }} is still running tasks after {{ byway_drain_seconds }} s, and stays
          drained. Run this again later, or with `-e byway_drain_seconds=0` to kill them.

- name: Stop the service
  ansible.builtin.systemd_service:
    name: byway
    state: stopped
    enabled: false
  when: byway_service.status.LoadState != 'not-found'

# Stopping leaves tasks alone, but they must not outlive their program and their user.
- name: Kill what is left of its tasks
  ansible.builtin.command:
    argv: [systemctl, kill, --signal=KILL, byway]
  register: byway_killing
  changed_when: byway_killing.rc == 0
  failed_when: false
  when: byway_service.status.LoadState != 'not-found'

- name: Remove the unit and the programs
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ [byway_unit, byway_prefix, byway_home ~ '/drained']
       + byway_programs | map('regex_replace', '^', '/usr/local/bin/') | list }}

- name: Have systemd forget the unit
  ansible.builtin.systemd_service:
    daemon_reload: true

- name: Remove the node itself
  when: byway_purge | bool
  block:
    - name: Remove its key, journal and secrets, and the tasks' home
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: ["{{ byway_home }}", "{{ byway_account_home }}", "{{ byway_unit }}.d"]

    # A user that was named in byway_user may have other work, and stays.
    - name: Remove its user
      ansible.builtin.user:
        name: byway
        state: absent

    - name: Remove its group
      ansible.builtin.group:
        name: byway
        state: absent
      when: byway_user == 'byway'
