"""Parts of `rabbet diff`: what pruning deletes, and how long a rollout takes."""
