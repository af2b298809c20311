"""What an unedited test keeps: all that the project hands to it, and all that it leaves changed."""
