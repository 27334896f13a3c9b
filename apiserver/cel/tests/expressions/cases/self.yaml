# The type of `self` in the cases. Its default is the value.
type: object
properties:
  name: {type: string, maxLength: 16}
  text: {type: string}
  mode: {type: string, enum: [fast, careful]}
  count: {type: integer}
  ratio: {type: number}
  absent: {type: integer}
  nothing: {type: string, nullable: true}
  port: {x-kubernetes-int-or-string: true}
  share: {x-kubernetes-int-or-string: true}
  blob: {type: string, format: byte, maxLength: 16}
  day: {type: string, format: date}
  time: {type: string, format: date-time}
  wait: {type: string, format: duration}
  if: {type: integer}
  a-b.c/d__e: {type: integer}
  untyped: {x-kubernetes-preserve-unknown-fields: true}
  open: {type: object, x-kubernetes-preserve-unknown-fields: true}
  words: {type: array, maxItems: 10, items: {type: string, maxLength: 10}}
  numbers: {type: array, items: {type: integer}}
  holes: {type: array, maxItems: 4, items: {type: string, maxLength: 4, nullable: true}}
  set: {type: array, maxItems: 10, x-kubernetes-list-type: set, items: {type: integer}}
  labels: {type: object, maxProperties: 10, additionalProperties: {type: string, maxLength: 10, nullable: true}}
  left: {type: object, properties: {x: {type: integer}}}
  right: {type: object, properties: {x: {type: integer}}}
  groups:
    type: array
    maxItems: 4
    items:
      type: array
      maxItems: 4
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [id]
      items: {type: object, required: [id], properties: {id: {type: integer}, size: {type: integer}}}
  template:
    type: object
    x-kubernetes-embedded-resource: true
    x-kubernetes-preserve-unknown-fields: true
default:
  name: héllo
  text: a,b,c
  mode: fast
  count: 3
  ratio: 2
  nothing: null
  port: 80
  share: 50%
  blob: aGk=
  day: "2024-02-29"
  time: "2024-02-29T23:30:00.25-02:00"
  wait: 2 days 1h
  if: 1
  a-b.c/d__e: 2
  untyped: 1
  open: {hidden: 1}
  words: [b, a, c]
  numbers: [1, 2, 3]
  holes: [a, null]
  set: [2, 1]
  labels: {app: web, a-b: c, gone: null}
  left: {x: 1}
  right: {x: 1}
  groups:
    - [{id: 1, size: 10}, {id: 2, size: 20}]
    - [{id: 2, size: 20}, {id: 1, size: 10}]
    - [{id: 3, size: 30}, {id: 1, size: 11}]
  template: {apiVersion: v1, kind: Pod, metadata: {name: web, labels: {a: b}}}
