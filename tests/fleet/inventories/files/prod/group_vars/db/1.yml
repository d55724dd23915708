ansible_user: first
ansible_port: 1002
