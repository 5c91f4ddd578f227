"""The calls of Kubeflow's and Vertex AI's clients, so that a notebook moves by changing its import lines."""
