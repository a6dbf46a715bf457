"""What a policy is worth: LLVM's baselines, the link and evaluation."""
