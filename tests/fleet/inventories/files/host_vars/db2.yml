ansible_user: beside
