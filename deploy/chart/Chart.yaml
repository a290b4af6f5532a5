apiVersion: v2
name: descant
description: Stateless replicas of the Descant speech server
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
