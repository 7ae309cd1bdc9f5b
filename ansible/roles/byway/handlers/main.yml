---
- name: Restart Byway
  ansible.builtin.systemd_service:
    name: byway
    state: restarted
    daemon_reload: true
  when: not byway_imagined
