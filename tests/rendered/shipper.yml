version: 2
service: shipper
image: store.test/shipper:1
kubernetes: {}
placement: daemon
container: {shm_size: 128m, cap_add: [NET_ADMIN, SYS_TIME]}
volumes: ["/var/log:/host/log"]
rollout: {serial: [25%], max_surge: 0, max_unavailable: 1}
