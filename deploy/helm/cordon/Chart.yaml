apiVersion: v2
name: cordon
description: Checks uploads for viruses and NSFW content
version: 0.1.0
appVersion: 0.1.0
