---
# A restart leaves running tasks alone, so nothing is drained.
- name: Upgrade Byway host by host, and stop at the first that does not come back
  hosts: byway
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  roles:
    - byway
