---
- name: Make the hosts a Byway cluster
  hosts: byway
  become: true
  gather_facts: false
  roles:
    - byway
