# One control plane is left with one store member, on the small side of a partition. Then the other side is slow too.
# Needs --stores 3 --control-planes 2, and nodes.
duration: 40s
faults:
- at: 4s
  for: 25s
  do: partition control-1,store-1 control-2,store-2,store-3,nodes
- at: 15s
  for: 8s
  do: delay store-2 --by 50ms
