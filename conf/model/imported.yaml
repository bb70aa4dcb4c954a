name: imported
