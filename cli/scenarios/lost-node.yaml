# Does an application stay up while a node is gone? Needs two nodes, and a Deployment named web with a pod on each:
#   kubectl create deployment web --image nginx --replicas 2
probe: |
  for address in $(kubectl get pods -l app=web -o 'jsonpath={.items[*].status.podIP}'); do
    curl -fsS -m 1 "http://$address/" && exit
  done
  exit 1
maxOutage: 5s
faults:
- {at: 4s, for: 30s, do: lose-node node-1}
