ansible_host: unread
