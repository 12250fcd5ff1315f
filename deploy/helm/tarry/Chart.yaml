apiVersion: v2
name: tarry
description: Acknowledge webhooks now; run automations on them later, once and in order.
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
