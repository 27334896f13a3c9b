# Each kind of leader is frozen, replaced, and woken. Needs --stores 3 --control-planes 2.
faults:
- {at: 4s, for: 6s, do: pause store-leader}
- {at: 14s, for: 6s, do: pause scheduler-leader}
- {at: 24s, for: 6s, do: pause controller-manager-leader}
