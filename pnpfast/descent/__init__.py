"""The energy, the safeguard that makes every step a descent, and the rules that end a solve."""
