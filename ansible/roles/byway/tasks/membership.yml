---
- name: Work with the authority
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    byway_clusters: >-
      {{ ansible_play_hosts | map('extract', hostvars) | selectattr('byway_node', 'defined')
         | map(attribute='byway_node.authority') | select | list }}
  block:
    - name: Make the authority of a new cluster
      ansible.builtin.command:
        argv: ["{{ byway_bundle.program }}", authority, new, "{{ byway_authority_path }}"]
        creates: "{{ byway_authority_path }}"
      throttle: 1
      when: byway_authority_path is not exists and not byway_clusters

    - name: Check that the authority is at hand, and is this cluster's
      ansible.builtin.assert:
        that:
          - byway_authority_path is exists
          - byway_clusters | reject('in', byway_authority | replace('\r', '')) | list == []
        fail_msg: >-
          {{ byway_authority_path }} is missing, or is not the authority of the cluster that these
          hosts are in. Restore it, or export it on a node that holds it with `byway authority export`.
        quiet: true
      when:
        - byway_clusters | length > 0
        - byway_authority_path is exists or not byway_node.authority or byway_may_invite | bool

- name: Admit the node
  when: not byway_node.authority
  block:
    - name: Make its key, and a signing request
      ansible.builtin.command:
        argv: ["{{ byway_program }}", authority, request, "--name={{ byway_name }}"]
      register: byway_request
      changed_when: true

    - name: Sign the request
      ansible.builtin.command:
        argv: ["{{ byway_bundle.program }}", authority, sign, "-", "-"]
        stdin: "{{ byway_authority ~ '\n' ~ byway_request.stdout }}"
      delegate_to: localhost
      become: false
      vars:
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      register: byway_certificate
      changed_when: false
      no_log: true
      when: not ansible_check_mode

    - name: Install the certificate
      ansible.builtin.command:
        argv: ["{{ byway_program }}", authority, accept, "-"]
        stdin: "{{ byway_certificate.stdout | default('') }}"
      changed_when: true
      notify: Restart Byway

- name: Give it the authority, so that it may invite
  ansible.builtin.command:
    argv: ["{{ byway_program }}", authority, import, "-"]
    stdin: "{{ '' if ansible_check_mode else byway_authority }}"
  changed_when: true
  no_log: true
  when: byway_may_invite | bool and not byway_node.may_invite
