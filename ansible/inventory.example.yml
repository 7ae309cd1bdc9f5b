---
# Copy this to a folder of your own: the cluster's authority is kept beside the inventory.
# roles/byway/defaults/main.yml lists every variable.
byway:
  hosts:
    ash:
      ansible_host: 192.0.2.1
      byway_may_invite: true
    birch:
      ansible_host: 192.0.2.2
      byway_slots: 16
      byway_labels: {gpu: a10}
    cedar:
      ansible_host: 192.0.2.3
  vars:
    ansible_user: admin
    ansible_pipelining: true
    byway_users: [alice]
    byway_peers: [192.0.2.1]
