//! Values as users type them: dates, users, sizes.
