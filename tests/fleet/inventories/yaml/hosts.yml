---
all:
  vars:
    ansible_user: everyone
    token: !unsafe "{{ kept }}"
  hosts:
    mail.example.com:
    web01:
  children:
    web:
      hosts:
        web[01:03]:
        edge:2222:
        "[2001:db8::2]:2223":
        named: &named
          ansible_host: 10.1.0.1
          ansible_port: "2022"
          ansible_user: !unsafe raw
      vars:
        ansible_ssh_common_args: >-
          -o ProxyJump=gate
          -4
    prod:
      vars: {ansible_user: prod, ansible_port: 1001}
      children:
        web:
        db:
          hosts: db1
          vars: {ansible_ssh_private_key_file: /keys/db, ansible_user: null}
copies:
  hosts:
    copy:
      <<: *named
      ansible_host: 10.1.0.2
    runner: {ansible_connection: local}
empty:
