ansible_user: all_file
ansible_port: 1001
