"""Hosts with real systemd and sshd, and an Ansible controller that reaches them."""
