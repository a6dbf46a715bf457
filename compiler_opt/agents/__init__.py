"""Everything that needs TensorFlow, which only `agents.runtime` imports."""
