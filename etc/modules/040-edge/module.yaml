name: edge
version: 1.0.0
description: A router for each project, and an aggregate of the hosts that have much memory.
