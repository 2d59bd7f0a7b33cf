apiVersion: v2
name: betahat
description: Replicas of a server that fits, versions and serves classical statistical models.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
