---
- name: Take Byway off the hosts
  hosts: byway
  become: true
  gather_facts: false
  tasks:
    - name: Remove it
      ansible.builtin.import_role:
        name: byway
        tasks_from: remove
