apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.agreement.example.com}
spec:
  group: agreement.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    selectableFields: &selectable [{jsonPath: .spec.colour}]
    subresources: &subresources
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    schema: &schema
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              replicas: {type: integer, minimum: 0}
              colour: {type: string, enum: [red, green, blue], default: red}
              note: {type: string, nullable: true, maxLength: 4}
              size: {x-kubernetes-int-or-string: true}
              args: {type: array, items: {type: string}}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              limits: {type: object, additionalProperties: {type: string}}
              selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
              nested:
                type: object
                properties: {a: {type: string}, b: {type: integer, default: 7}}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [port, protocol]
                items:
                  type: object
                  required: [port]
                  properties: {port: {type: integer}, protocol: {type: string, default: TCP}, name: {type: string}}
          status:
            type: object
            properties:
              replicas: {type: integer}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type]
                  properties: {type: {type: string}, status: {type: string}, reason: {type: string}}
  - {name: v2, served: true, storage: false, selectableFields: *selectable, subresources: *subresources, schema: *schema}
