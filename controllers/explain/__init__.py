"""Why a controller decides as it does."""
