"""From the members' out-of-fold scores to the stack's answer."""
