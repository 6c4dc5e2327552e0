"""What Anthropic defines: content blocks, models, features, errors and streams."""
