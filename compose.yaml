# Three store members, two control planes and three nodes. docs/compose.md is the manual.
#
#   docker compose up --wait
#   export KUBECONFIG=$PWD/compose/lab/kubeconfig

name: keelson

x-program: &program
  image: ${KEELSON_IMAGE:-keelson-lab}
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  working_dir: /etc/keelson/pki
  depends_on:
    keys: {condition: service_completed_successfully}

x-health: &health
  interval: 3s
  start_period: 2m

services:
  # Makes the certificates once, and gives each volume only its container's keys.
  keys:
    image: ${KEELSON_IMAGE:-keelson-lab}
    build:
      context: .
      dockerfile: compose/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    pull_policy: never
    user: root
    network_mode: none
    command: >-
      keelson internal compose keys ${COMPOSE_PROJECT_NAME} ${KEELSON_PORT:-6443}
      ${KEELSON_GATEWAY:-true} ${KEELSON_LOCAL_STORAGE:-true}
    volumes:
    - ./compose/lab:/out
    - all-keys:/keys/all
    - nodes:/nodes
    - store-1-keys:/keys/store-1
    - store-2-keys:/keys/store-2
    - store-3-keys:/keys/store-3
    - apiserver-1-keys:/keys/apiserver-1
    - apiserver-2-keys:/keys/apiserver-2
    - scheduler-1-keys:/keys/scheduler-1
    - scheduler-2-keys:/keys/scheduler-2
    - controller-manager-1-keys:/keys/controller-manager-1
    - controller-manager-2-keys:/keys/controller-manager-2
    - balancer-keys:/keys/balancer

  store-1:
    <<: *program
    hostname: store-1
    networks: {lab: {ipv4_address: 10.245.0.11}}
    volumes: ["store-1-keys:/etc/keelson:ro", "store-1-data:/var/lib/keelson/store"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.11:2379}
    entrypoint: &store
    - keelson-store
    - --initial-cluster=store-1=https://10.245.0.11:2380,store-2=https://10.245.0.12:2380,store-3=https://10.245.0.13:2380
    - --listen-client=0.0.0.0:2379
    - --listen-peer=0.0.0.0:2380
    - --data-dir=/var/lib/keelson/store
    - --quota-backend-bytes=8589934592
    - --trusted-ca-file=store-ca.crt
    command: --name=store-1 --cert-file=store-1.crt --key-file=store-1.key

  store-2:
    <<: *program
    hostname: store-2
    networks: {lab: {ipv4_address: 10.245.0.12}}
    volumes: ["store-2-keys:/etc/keelson:ro", "store-2-data:/var/lib/keelson/store"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.12:2379}
    entrypoint: *store
    command: --name=store-2 --cert-file=store-2.crt --key-file=store-2.key

  store-3:
    <<: *program
    hostname: store-3
    networks: {lab: {ipv4_address: 10.245.0.13}}
    volumes: ["store-3-keys:/etc/keelson:ro", "store-3-data:/var/lib/keelson/store"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.13:2379}
    entrypoint: *store
    command: --name=store-3 --cert-file=store-3.crt --key-file=store-3.key

  apiserver-1:
    <<: *program
    hostname: apiserver-1
    networks: {lab: {ipv4_address: 10.245.0.1}}
    volumes: ["apiserver-1-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.1:6443}
    entrypoint: &apiserver
    - keelson-apiserver
    - --etcd-servers=https://10.245.0.11:2379,https://10.245.0.12:2379,https://10.245.0.13:2379
    - --etcd-cafile=store-ca.crt
    - --etcd-certfile=store-client.crt
    - --etcd-keyfile=store-client.key
    - --kubelet-certificate-authority=ca.crt
    - --kubelet-client-certificate=agent-client.crt
    - --kubelet-client-key=agent-client.key
    - --service-account-signing-key-file=service-accounts.key
    - --service-account-issuer=https://kubernetes.default.svc.cluster.local
    - --service-cluster-ip-range=10.96.0.0/16
    - --requestheader-client-ca-file=front-proxy-ca.crt
    - --requestheader-allowed-names=front-proxy-client
    - --proxy-client-cert-file=front-proxy-client.crt
    - --proxy-client-key-file=front-proxy-client.key
    - --encryption-provider-config=encryption.yaml
    - --encryption-provider-config-automatic-reload
    - --enable-bootstrap-token-auth
    - --serve-resource-metrics
    - --client-ca-file=ca.crt
    command: --advertise-address=10.245.0.1 --tls-cert-file=apiserver-1.crt --tls-private-key-file=apiserver-1.key

  apiserver-2:
    <<: *program
    hostname: apiserver-2
    networks: {lab: {ipv4_address: 10.245.0.2}}
    volumes: ["apiserver-2-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.2:6443}
    entrypoint: *apiserver
    command: --advertise-address=10.245.0.2 --tls-cert-file=apiserver-2.crt --tls-private-key-file=apiserver-2.key

  scheduler-1:
    <<: *program
    hostname: scheduler-1
    networks: {lab: {ipv4_address: 10.245.0.21}}
    volumes: ["scheduler-1-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.21:10259}
    entrypoint: &scheduler
    - keelson-scheduler
    - --api-servers=https://10.245.0.1:6443,https://10.245.0.2:6443
    - --kubeconfig=scheduler.kubeconfig
    - --client-ca-file=ca.crt
    command: --tls-cert-file=scheduler-1.crt --tls-private-key-file=scheduler-1.key

  scheduler-2:
    <<: *program
    hostname: scheduler-2
    networks: {lab: {ipv4_address: 10.245.0.22}}
    volumes: ["scheduler-2-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.22:10259}
    entrypoint: *scheduler
    command: --tls-cert-file=scheduler-2.crt --tls-private-key-file=scheduler-2.key

  controller-manager-1:
    <<: *program
    hostname: controller-manager-1
    networks: {lab: {ipv4_address: 10.245.0.31}}
    volumes: ["controller-manager-1-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.31:10257}
    entrypoint: &controller-manager
    - keelson-controller-manager
    - --api-servers=https://10.245.0.1:6443,https://10.245.0.2:6443
    - --kubeconfig=controller-manager.kubeconfig
    - --cluster-cidr=10.244.0.0/16
    - --load-balancer-addresses=10.245.0.40-10.245.0.98
    - --vertical-pod-autoscaler
    - --root-ca-file=ca.crt
    - --cluster-signing-cert-file=ca.crt
    - --cluster-signing-key-file=ca.key
    - --client-ca-file=ca.crt
    command: --tls-cert-file=controller-manager-1.crt --tls-private-key-file=controller-manager-1.key

  controller-manager-2:
    <<: *program
    hostname: controller-manager-2
    networks: {lab: {ipv4_address: 10.245.0.32}}
    volumes: ["controller-manager-2-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.32:10257}
    entrypoint: *controller-manager
    command: --tls-cert-file=controller-manager-2.crt --tls-private-key-file=controller-manager-2.key

  # One address for both API servers.
  balancer:
    <<: *program
    hostname: balancer
    networks: {lab: {ipv4_address: 10.245.0.254}}
    volumes: ["balancer-keys:/etc/keelson:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe 10.245.0.254:6443}
    ports: ["127.0.0.1:${KEELSON_PORT:-6443}:6443"]
    command: keelson internal compose balance

  # Each replica becomes node-N, at 10.245.0.(100+N), with a containerd of its own. Flags that follow go to its agent.
  node:
    <<: *program
    scale: 3
    user: root
    working_dir: /
    command: keelson internal compose node
    networks: [lab]
    volumes: ["nodes:/nodes", "./compose/images:/images:ro"]
    healthcheck: {<<: *health, test: keelson internal compose probe}
    # Less than `privileged`, but enough to become root on the machine.
    cap_drop: []
    cap_add: [DAC_READ_SEARCH, NET_ADMIN, SYS_ADMIN, SYS_PTRACE]
    # Loop devices, for local volumes.
    device_cgroup_rules: ["b 7:* rwm", "c 10:237 rwm"]
    security_opt: [apparmor=unconfined, seccomp=unconfined, systempaths=unconfined]

networks:
  lab:
    internal: ${KEELSON_ISOLATED:-false}
    ipam:
      # It spans the pods' 10.244.0.0/16 too, so that Docker lets their packets pass and the machine reaches them.
      config: [{subnet: 10.244.0.0/15, ip_range: 10.245.1.0/24, gateway: 10.245.1.1}]

volumes:
  all-keys:
  nodes:
  store-1-data:
  store-2-data:
  store-3-data:
  store-1-keys:
  store-2-keys:
  store-3-keys:
  apiserver-1-keys:
  apiserver-2-keys:
  scheduler-1-keys:
  scheduler-2-keys:
  controller-manager-1-keys:
  controller-manager-2-keys:
  balancer-keys:
