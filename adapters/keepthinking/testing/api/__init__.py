"""What Anthropic defines: beta headers, content blocks, errors, models, platforms and stream events."""
