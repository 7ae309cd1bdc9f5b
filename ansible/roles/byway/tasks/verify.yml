---
- name: Check the cluster
  when: not ansible_check_mode
  vars:
    byway_others: >-
      {% set names = [] %}
      {%- for host in ansible_play_hosts if host != inventory_hostname %}
      {%- set _ = names.append(hostvars[host].byway_name | default(host)) %}
      {%- endfor %}{{ names }}
    # Under --limit, a node must still see someone.
    byway_least: "{{ [ansible_play_hosts | length, [groups.byway | default([]) | length, 2] | min] | max }}"
    byway_alive: >-
      {{ (byway_roster.stdout or '[]') | from_json | selectattr('state', '==', 'alive')
         | map(attribute='name') | list }}
    byway_unseen: "{{ byway_others | difference(byway_alive) }}"
  block:
    - name: Wait until the node sees the others
      ansible.builtin.command:
        argv: ["{{ byway_program }}", peers, --json, "--wait={{ byway_least }}", --timeout=4s]
      register: byway_roster
      until: byway_roster.rc == 0 and not byway_unseen
      retries: "{{ byway_wait_seconds | int // 5 }}"
      delay: 1
      changed_when: false
  rescue:
    - name: Say what the node lacks
      ansible.builtin.fail:
        msg: >-
          {{ inventory_hostname }} does not see {{ byway_unseen | sort | join(', ') or 'any other node' }}.
          Alive there: {{ byway_alive | sort | join(', ') or 'none' }}; a node keeps the name that it joined with.
          Run `byway doctor` there. Where multicast does not reach, set byway_peers.
