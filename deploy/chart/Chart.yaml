apiVersion: v2
name: gpuslice
description: Slices of GPUs for pods, through a device plugin or a DRA driver
type: application
version: 0.2.0
appVersion: 0.2.0
